# The head: Mosquitto and the aggregator in one pod. docs/kubernetes.md has the steps.
apiVersion: v1
kind: Service
metadata:
  name: msprof-head
  namespace: msprof
spec:
  selector: {app.kubernetes.io/name: msprof-head}
  ports:
    - {name: mqtt, port: 8883}
    - {name: data, port: 7878}
    - {name: https, port: 7879}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: msprof-head
  namespace: msprof
spec:
  serviceName: msprof-head
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: msprof-head}
  template:
    metadata:
      labels: {app.kubernetes.io/name: msprof-head}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pod's first process then reaps the aggregator's finished workers.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: broker
          image: eclipse-mosquitto:2
          ports:
            - {name: mqtt, containerPort: 8883}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: "1", memory: 1Gi}
          readinessProbe:
            tcpSocket: {port: mqtt}
          livenessProbe:
            tcpSocket: {port: mqtt}
            periodSeconds: 30
          securityContext:
            runAsUser: 1883
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: broker-secrets, mountPath: /mosquitto/config/mosquitto.conf, subPath: mosquitto.conf}
            - {name: broker-secrets, mountPath: /etc/msprof-agent/mosquitto/server.key, subPath: server.key}
            - {name: broker-secrets, mountPath: /etc/msprof-agent/mosquitto/passwords, subPath: passwords}
            - {name: broker-secrets, mountPath: /etc/msprof-agent/mosquitto/mosquitto.acl, subPath: mosquitto.acl}
            - {name: secrets, mountPath: /etc/msprof-agent/server.pem, subPath: server.pem}
        - name: aggregator
          image: msprof-aggregator:2.0
          env:
            - {name: MSPROF_AGENT_CONFIG, value: /etc/msprof-agent/aggregator.toml}
            - {name: CREDENTIALS_DIRECTORY, value: /etc/msprof-agent}
            # The service leads nowhere until this pod is ready, so the broker is reached inside the pod.
            - {name: MSPROF_AGENT_BROKER, value: "mqtts://localhost:8883"}
            # These follow from the volume's size and the limit on CPU.
            - {name: MSPROF_AGENT_STORE_LIMIT, value: 450GB}
            - {name: MSPROF_AGENT_KEEP_SIZE, value: 400GB}
            - {name: MSPROF_AGENT_DECODE_WORKERS, value: "8"}
          ports:
            - {name: data, containerPort: 7878}
            - {name: https, containerPort: 7879}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "8", memory: 24Gi}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 30
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/msprof-agent, readOnly: true}
            - {name: store, mountPath: /var/lib/msprof-aggregator}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: secrets
          secret: {secretName: msprof-head, defaultMode: 288}
        - name: broker-secrets
          secret: {secretName: msprof-broker, defaultMode: 288}
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 500Gi}
