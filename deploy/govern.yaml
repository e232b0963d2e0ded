# What the server may also do if `kubernetes.govern` is set. Apply this after rbac.yaml, and for each such namespace run:
#   kubectl -n NAMESPACE create rolebinding fairgpu-govern --clusterrole fairgpu-govern --serviceaccount fairgpu:fairgpu
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fairgpu-govern-cluster}
rules:
  # To say why a pod waits, even if the reason is that its namespace is not governed.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # To see which nodes can reach a pod's volumes.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fairgpu-govern-cluster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fairgpu-govern-cluster}
subjects: [{kind: ServiceAccount, name: fairgpu, namespace: fairgpu}]
---
# This holds only in the namespaces that have a RoleBinding for it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fairgpu-govern}
rules:
  # To start pods, to say why they wait, and to stop them without using up their owners' retries.
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [patch]}
  # To choose the node for a volume that waits for its first pod.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}
  # To learn how many pods a workload has, and how it ended. None of the operators need be installed.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [get, list, watch]}
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs]
    verbs: [get, list, watch]
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [get, list, watch]}
