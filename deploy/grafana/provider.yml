apiVersion: 1
providers:
  - name: slatepace
    type: file
    options:
      path: /etc/grafana/dashboards
