# The workers' environment. Put SLATEPACE_SASL_USERNAME and SLATEPACE_SASL_PASSWORD in a Secret named slatepace.
apiVersion: v1
kind: ConfigMap
metadata:
  name: slatepace
data:
  SLATEPACE_BROKER: kafka:9092
  SLATEPACE_PARTITIONS: "8"
  SLATEPACE_REPLICATION: "3"
  # With a volume of models mounted at /models:
  # SLATEPACE_MODEL: /models/model.safetensors
