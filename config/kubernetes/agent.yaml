# An agent on every node with Ascend devices. docs/kubernetes.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: msprof-agent
  namespace: msprof
data:
  agent.toml: |
    broker = "mqtts://msprof-head.msprof.svc:8883"
    aggregator = "tls://msprof-head.msprof.svc:7878"
    tls_ca = "/etc/msprof-secrets/ca.pem"
    broker_password_file = "/etc/msprof-secrets/broker-password"
    token_file = "/etc/msprof-secrets/token"
    heartbeat_file = "/tmp/heartbeat"

    # Jobs mount these folders of the node at the same paths.
    watch = ["/data/prof"]
    job_status = ["/data/job-status"]
    hook = "torch_npu"
    torch_config_dir = "/data/prof-config"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: msprof-agent
  namespace: msprof
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: msprof-agent}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: msprof-agent}
    spec:
      # Huawei's device plugin runs on the nodes that bear this label.
      nodeSelector: {workerselector: dls-worker-node}
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      # Kubernetes would otherwise set MSPROF_AGENT_* variables for a service of that name.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      containers:
        - name: agent
          image: msprof-agent:2.0
          env:
            # A run states its pod's host name. The agent that sees it files it under this one.
            - name: MSPROF_AGENT_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: MSPROF_AGENT_CONFIG, value: /etc/msprof-agent/agent.toml}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          # The agent's event loop touches this file every five seconds.
          readinessProbe:
            exec:
              command: [sh, -c, "find /tmp/heartbeat -mmin -1 | grep -q ."]
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [sh, -c, "find /tmp/heartbeat -mmin -1 | grep -q ."]
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 5
          # The profiler's folders have mode 750 and any owner. Kubernetes grants capabilities only to root.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [DAC_READ_SEARCH]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: settings, mountPath: /etc/msprof-agent, readOnly: true}
            # Each pod mounts its own node's password and token, and no other's.
            - {name: secrets, mountPath: /etc/msprof-secrets/ca.pem, subPath: ca.pem, readOnly: true}
            - name: secrets
              mountPath: /etc/msprof-secrets/token
              subPathExpr: $(MSPROF_AGENT_NODE).token
              readOnly: true
            - name: secrets
              mountPath: /etc/msprof-secrets/broker-password
              subPathExpr: $(MSPROF_AGENT_NODE).broker-password
              readOnly: true
            - {name: state, mountPath: /var/lib/msprof-agent}
            - {name: runs, mountPath: /data/prof, readOnly: true, mountPropagation: HostToContainer}
            - {name: job-status, mountPath: /data/job-status}
            - {name: profiler-config, mountPath: /data/prof-config}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: msprof-agent}
        - name: secrets
          secret: {secretName: msprof-agents, defaultMode: 256}
        # The spool must outlive the pod, so that an upgrade in mid-capture loses nothing.
        - name: state
          hostPath: {path: /var/lib/msprof-agent, type: DirectoryOrCreate}
        - name: runs
          hostPath: {path: /data/prof, type: DirectoryOrCreate}
        - name: job-status
          hostPath: {path: /data/job-status, type: DirectoryOrCreate}
        - name: profiler-config
          hostPath: {path: /data/prof-config, type: DirectoryOrCreate}
        - name: scratch
          emptyDir: {sizeLimit: 64Mi}
