apiVersion: apps/v1
kind: Deployment
metadata: {name: sandbox}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: sandbox}}
  template:
    metadata: {labels: {app.kubernetes.io/name: sandbox}}
    spec:
      serviceAccountName: sandbox
      containers:
        - name: wakeful
          args: [serve, sandbox, --host, 0.0.0.0]
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
          envFrom:
            - configMapRef: {name: settings}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sandbox}
---
apiVersion: v1
kind: Service
metadata: {name: sandbox}
spec:
  selector: {app.kubernetes.io/name: sandbox}
  ports: [{name: internal, port: 8421}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: sandbox}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: sandbox}
  minReplicas: 2
  maxReplicas: 6
  metrics:  # A replica uses one core at most.
    - {type: Resource, resource: {name: cpu, target: {type: AverageValue, averageValue: 600m}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sandbox}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: sandbox}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
