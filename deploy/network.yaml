# With this right, the server gives each user a NetworkPolicy: their pods take connections only from their other pods.
# The cluster's network plugin must enforce policies. To let in more, such as Prometheus, add a policy of your own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fairgpu-network, namespace: fairgpu-jobs}
rules:
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fairgpu-network, namespace: fairgpu-jobs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fairgpu-network}
subjects: [{kind: ServiceAccount, name: fairgpu, namespace: fairgpu}]
