# Chart values for the two expensive phases, on NVIDIA's cards. Put in images of your own that suit your driver.
jobs:
  diagnostics:
    containers:
      - image: YOUR-REGISTRY/dcgm:YOUR-TAG
        command: [sh, -c, "nv-hostengine >/dev/null && dcgmi diag -r 2 -j"]
        securityContext: {capabilities: {add: [SYS_ADMIN]}}
  network:
    containers:
      - image: YOUR-REGISTRY/nccl-tests:YOUR-TAG
        command: [sh, -c, 'all_reduce_perf -b 1G -e 8G -f 2 -g "$(nvidia-smi -L | wc -l)"']
        volumeMounts: [{name: shm, mountPath: /dev/shm}]
    volumes: [{name: shm, emptyDir: {medium: Memory}}]
