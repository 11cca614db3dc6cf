# Any worker answers for any user, so calls may be spread in any way.
apiVersion: v1
kind: Service
metadata:
  name: slatepace
  labels: {app.kubernetes.io/name: slatepace}
spec:
  selector: {app.kubernetes.io/name: slatepace}
  ports:
    - {name: api, port: 8080, targetPort: api, appProtocol: http}
