apiVersion: batch/v1
kind: Job
metadata:
  name: too-large
  annotations:
    posse.dev/min-member: all
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      schedulerName: posse
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources: {requests: {cpu: 1000}}
