apiVersion: apps/v1
kind: Deployment
metadata: {name: session}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: session}}
  template:
    metadata: {labels: {app.kubernetes.io/name: session}}
    spec:
      serviceAccountName: session
      automountServiceAccountToken: false
      containers:
        - name: wakeful
          args: [serve, session, --host, 0.0.0.0]
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: WAKEFUL_ADVERTISE_URL, value: "http://$(POD_IP):8421"}
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: object-storage, optional: true}  # Yours: AWS_ACCESS_KEY_ID and the like
          volumeMounts:
            - {name: api-key, mountPath: /secrets/api-key}
            - {name: database, mountPath: /secrets/database}
      volumes:
        - {name: api-key, secret: {secretName: api-key}}
        - {name: database, secret: {secretName: database}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: session}
---
apiVersion: v1
kind: Service
metadata: {name: session}
spec:
  selector: {app.kubernetes.io/name: session}
  ports: [{name: public, port: 8420}, {name: internal, port: 8421}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: session}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: session}
  minReplicas: 2
  maxReplicas: 6
  metrics:  # A replica uses one core at most.
    - {type: Resource, resource: {name: cpu, target: {type: AverageValue, averageValue: 600m}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: session}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: session}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
