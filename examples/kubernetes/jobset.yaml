apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
  annotations:
    posse.dev/required-topology: ib
spec:
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              schedulerName: posse
              restartPolicy: Never
              containers:
                - name: main
                  image: example.com/trainer
                  resources: {limits: {nvidia.com/gpu: 8}}
