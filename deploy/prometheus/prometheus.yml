# A whole configuration for a Prometheus on the daemon's machine. For one that you already run,
# copy the entries under rule_files and scrape_configs. Only the daemon is scraped: nodes open no
# port. After `drmon setup server`, use the prometheus-tls.yml that it has filled in.
#
# Where the scheduler hides users' jobs, /metrics is for admins: add Prometheus's user to `admins`.

# Relative to this file.
rule_files: [drmon-alerts.yml]

scrape_configs:
  - job_name: drmon
    # Agents sample every 10 s, so a shorter interval only repeats values.
    scrape_interval: 15s
    # The first scrape of a large cluster is slow: Prometheus has to create every series.
    scrape_timeout: 15s
    static_configs:
      - targets: ["127.0.0.1:9931"]
        labels:
          # Job ids repeat between clusters. Give each daemon the name in its `cluster` setting.
          cluster: default
