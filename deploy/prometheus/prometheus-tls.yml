# A whole configuration for a Prometheus that scrapes a daemon with HTTPS and a token.
# `drmon setup server` puts it in /etc/prometheus/drmon/, with the files that it names.
# For a Prometheus that you already run, copy the entry under scrape_configs, and add
# drmon/drmon-alerts.yml to its rule_files.

# Relative to this file.
rule_files: [drmon-alerts.yml]

scrape_configs:
  - job_name: drmon
    scrape_interval: 15s
    scrape_timeout: 15s
    scheme: https
    tls_config:
      # Leave it out if a system CA signed the daemon's certificate.
      ca_file: /etc/prometheus/drmon/ca.pem
    authorization:
      # A copy of metrics_token_file that only Prometheus can read.
      credentials_file: /etc/prometheus/drmon/token
    static_configs:
      # The daemon's certificate must bear this name.
      - targets: ["head.example.org:9931"]
        labels:
          cluster: default
