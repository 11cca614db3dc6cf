# The workers' environment. The API's two tokens, and any SASL name and password, go in a Secret named slatepace.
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
