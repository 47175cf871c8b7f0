apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
  annotations:
    posse.dev/required-topology: ib
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      spec:
        schedulerName: posse
        containers:
          - name: main
            image: example.com/trainer
            resources: {limits: {nvidia.com/gpu: 8}}
