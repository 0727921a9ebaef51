# Queries. Any ready worker answers for any user.
apiVersion: v1
kind: Service
metadata:
  name: sketchcf
spec:
  selector: {app.kubernetes.io/name: sketchcf}
  ports:
    - {name: api, port: 8080, targetPort: api}
---
# Each worker by name, ready or not, for scraping.
apiVersion: v1
kind: Service
metadata:
  name: sketchcf-workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: sketchcf}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
