apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: research
  annotations:
    posse.dev/min-member: all
    posse.dev/required-topology: ib
spec:
  suspend: true
  parallelism: 4
  completions: 4
  template:
    spec:
      schedulerName: posse
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/trainer
          resources: {limits: {nvidia.com/gpu: 8}}
