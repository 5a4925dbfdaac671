# Makes the Secrets that do not exist yet. It can neither read nor change one.
apiVersion: batch/v1
kind: Job
metadata: {name: generate-secrets}
spec:
  # A Job cannot be changed, so the next `kubectl apply` must not find it, even if its image was wrong.
  activeDeadlineSeconds: 300
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: OnFailure
      serviceAccountName: generate-secrets
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: wakeful
          image: wakeful:0.1.0
          args: [generate-secrets]
          resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 256Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: generate-secrets}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: generate-secrets}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: generate-secrets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: generate-secrets}
subjects: [{kind: ServiceAccount, name: generate-secrets}]
