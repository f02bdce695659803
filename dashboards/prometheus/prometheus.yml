# Scrapes a daemon that was started with --metrics 127.0.0.1:9464, and a program under stat --metrics
# 127.0.0.1:9465.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: faultline
    static_configs:
      - targets: ["127.0.0.1:9464"]
  - job_name: faultline-program
    static_configs:
      - targets: ["127.0.0.1:9465"]
