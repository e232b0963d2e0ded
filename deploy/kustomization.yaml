# kubectl apply -k deploy. docs/kubernetes.md says what to edit first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rbac.yaml, network.yaml, storage.yaml, server.yaml]
images:
  - {name: fairgpu, newName: registry.example.com/fairgpu, newTag: "1"}
# The name gets a hash of the files, so a change to either restarts the servers.
configMapGenerator:
  - {name: fairgpu, namespace: fairgpu, files: [fairgpu.yaml, pod.yaml]}
