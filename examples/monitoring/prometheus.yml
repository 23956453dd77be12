# Scrapes a Caddy on this machine, and loads the alert rules: prometheus --config.file=prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: caddy
    static_configs:
      - targets: ["localhost:2019"]
