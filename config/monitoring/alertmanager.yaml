# A sample for Alertmanager: add this route and this receiver to your own. It sends one message for each alert and cluster.
route:
  receiver: default
  routes:
  - matchers: ['alertname=~"Preflight.*"']
    receiver: capi-preflight
    group_by: [alertname, cluster_namespace, cluster_name]
    group_wait: 10s
    repeat_interval: 12h
receivers:
- name: default
- name: capi-preflight
  webhook_configs:
  - url: https://receiver.example/alerts
