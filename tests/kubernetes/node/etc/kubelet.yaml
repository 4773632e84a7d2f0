apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
# An edit of a ConfigMap reaches its pod within this time.
syncFrequency: 5s
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
tlsCertFile: /etc/crt
tlsPrivateKeyFile: /etc/key
# Only the test's own network namespace can reach the node.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
