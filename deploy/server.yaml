# A leader and a standby. They need the secrets fairgpu-database and fairgpu-tls: see docs/kubernetes.md.
apiVersion: apps/v1
kind: Deployment
metadata: {name: fairgpu, namespace: fairgpu}
spec:
  replicas: 2
  # Only the leader is Ready, and no new server leads until the old one stops. So a rollout must wait for none,
  # and has no deadline. Recreate would not do: it waits for ever for a pod on a dead node.
  strategy:
    rollingUpdate: {maxUnavailable: 100%, maxSurge: 100%}
  progressDeadlineSeconds: 2147483647
  selector:
    matchLabels: {app.kubernetes.io/name: fairgpu}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fairgpu}
    spec:
      serviceAccountName: fairgpu
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: fairgpu}
                matchLabelKeys: [pod-template-hash]
      containers:
        - name: server
          image: fairgpu
          args:
            - serve
            - --config=/etc/fairgpu/config/fairgpu.yaml
            - --host=0.0.0.0
            - --port=8443
            - --tls-cert=/etc/fairgpu/tls/tls.crt
            - --tls-key=/etc/fairgpu/tls/tls.key
          env:
            # An emptyDir is open to all and belongs to root, so the server makes a private folder in it.
            - {name: FAIRGPU_HOME, value: /var/lib/fairgpu/home}
            - name: FAIRGPU_DATABASE
              valueFrom: {secretKeyRef: {name: fairgpu-database, key: url}}
          ports: [{name: https, containerPort: 8443}]
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Every second, since clients wait for it after a takeover.
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 2
            failureThreshold: 3
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/fairgpu/config, readOnly: true}
            - {name: tls, mountPath: /etc/fairgpu/tls, readOnly: true}
            - {name: logs, mountPath: /var/log/fairgpu}
            - {name: home, mountPath: /var/lib/fairgpu}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: fairgpu}}
        - {name: tls, secret: {secretName: fairgpu-tls, defaultMode: 0440}}
        - {name: logs, persistentVolumeClaim: {claimName: logs}}
        - {name: home, emptyDir: {}} # only a lock and the administrator's socket
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: fairgpu, namespace: fairgpu}
spec:
  selector: {app.kubernetes.io/name: fairgpu}
  ports: [{name: https, port: 443, targetPort: https}]
