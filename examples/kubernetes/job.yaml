apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    posse.dev/min-member: all
    posse.dev/required-topology: ib
    posse.dev/estimate: 12h
spec:
  completionMode: Indexed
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
