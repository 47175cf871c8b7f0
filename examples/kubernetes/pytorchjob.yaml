apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: train
  annotations:
    posse.dev/min-member: all
    posse.dev/required-topology: ib
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          schedulerName: posse
          containers:
            - name: pytorch
              image: example.com/trainer
              resources: {limits: {nvidia.com/gpu: 8}}
    Worker:
      replicas: 3
      template: *pod
