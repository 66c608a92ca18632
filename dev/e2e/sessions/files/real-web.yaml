apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector: {matchLabels: {app: web}}
      containers:
        - name: web
          image: localhost/busybox:local
          ports: [{name: http, containerPort: 8080}]
          stdin: true
          command:
            - sh
            - -ec
            - |
              mkdir -p /www/docs /www/cgi-bin
              echo '<a href="/docs/">docs</a>' >/www/index.html
              gzip -k /www/index.html
              printf '%s\n' '#!/bin/sh' 'echo Access-Control-Allow-Origin: any' echo \
                'echo $REQUEST_METHOD $QUERY_STRING $HTTP_X_FORWARDED_URI [$HTTP_AUTHORIZATION] $(head -c $CONTENT_LENGTH)' \
                >/www/cgi-bin/echo
              chmod +x /www/cgi-bin/echo
              httpd -p 8080 -h /www
              echo first
              echo second
              while read -r line; do echo "heard $line"; done
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: http}]
