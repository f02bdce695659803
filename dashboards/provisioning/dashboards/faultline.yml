# For Grafana's provisioning/dashboards/. The path is where the package puts the dashboards.
apiVersion: 1
providers:
  - name: faultline
    folder: faultline
    type: file
    options:
      path: /usr/share/faultline/dashboards/grafana
