# One pass over every monitor, each 15 minutes. Build the image from jobs/Dockerfile and set its name below, then:
#   kubectl create configmap agent-monitor --from-file=monitors.yaml
#   kubectl create secret generic agent-monitor --from-env-file=agent-monitor.env
#   kubectl apply -f jobs/kubernetes-cronjob.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: agent-monitor
spec:
  accessModes: [ReadWriteOnce]  # block storage: SQLite's locks are not safe on NFS
  resources:
    requests:
      storage: 100Gi
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: agent-monitor
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 600
  jobTemplate:
    spec:
      backoffLimit: 0  # the next pass takes up where a failed one stopped
      activeDeadlineSeconds: 7200  # or a pass that hangs would keep all later ones from starting
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 45
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
          containers:
            - name: run
              image: agent-monitor:0.2.0
              command: [sh, -c, "monitor apply /etc/agent-monitor/monitors.yaml && exec monitor run"]
              env:
                - {name: MONITOR_HOME, value: /data/home}
                - {name: HF_HOME, value: /data/models}
              envFrom:
                - secretRef: {name: agent-monitor}  # ANTHROPIC_API_KEY, and each secret that a configuration names
              resources:
                requests: {cpu: "1", memory: 1Gi}
                limits: {memory: 3Gi}
              securityContext:
                allowPrivilegeEscalation: false
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: monitors, mountPath: /etc/agent-monitor, readOnly: true}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: agent-monitor}
            - name: monitors
              configMap: {name: agent-monitor}
