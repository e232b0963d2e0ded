# All that the fairgpu server may do. It runs in the namespace `fairgpu`, and its jobs in `fairgpu-jobs`.
# Keep them apart: whoever may create pods in a namespace can read every secret there.
apiVersion: v1
kind: Namespace
metadata:
  name: fairgpu
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Namespace
metadata: {name: fairgpu-jobs}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: fairgpu, namespace: fairgpu}
---
# To see the nodes, and what other people's pods hold on them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fairgpu-observe}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fairgpu-observe}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fairgpu-observe}
subjects: [{kind: ServiceAccount, name: fairgpu, namespace: fairgpu}]
---
# To run jobs. The RoleBinding grants this in one namespace only, which must be `kubernetes.namespace`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fairgpu-run}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, patch, delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]} # for snapshots and exec
  - {apiGroups: [""], resources: [pods/attach, pods/portforward], verbs: [create, get]} # for shell and forward
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fairgpu-run, namespace: fairgpu-jobs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fairgpu-run}
subjects: [{kind: ServiceAccount, name: fairgpu, namespace: fairgpu}]
