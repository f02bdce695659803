# For Grafana's provisioning/datasources/.
apiVersion: 1
datasources:
  - name: faultline Prometheus
    uid: faultline-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # The scrape interval, from which Grafana works out the window of each rate.
      timeInterval: 5s
