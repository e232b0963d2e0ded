# Every job's pods are made from this. Add your tolerations, imagePullSecrets, and the data sets that are for everyone.
# A budget's own volumes, and users' own uids, go in fairgpu.yaml.
apiVersion: v1
kind: Pod
spec:
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    fsGroup: 1000
    fsGroupChangePolicy: OnRootMismatch # or each start would walk every checkpoint
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
  containers:
    - securityContext:
        capabilities: {drop: [ALL]}
      # Few images have a user 1000, and without these PyTorch finds neither a name nor a place for its caches.
      env:
        - {name: USER, value: job}
        - {name: HOME, value: /tmp}
