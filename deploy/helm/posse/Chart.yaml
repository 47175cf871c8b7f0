apiVersion: v2
name: posse
description: A gang scheduler for Volcano's PodGroups, coscheduling PodGroups and plain pods.
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [scheduler, gang-scheduling, gpu, topology]
