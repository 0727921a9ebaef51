apiVersion: 1
providers:
  - name: sketchcf
    options: {path: /etc/sketchcf/dashboards}
