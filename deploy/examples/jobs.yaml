# Chart values for the load tests, on NVIDIA's cards. Put in images of your own that suit your driver.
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
  # Its image has nccl-tests built with MPI, Open MPI and sshd. The Secret `fabric-ssh` has one key pair, as `id` and `id.pub`.
  # Add your workloads' NCCL_*, FI_* and UCX_* settings, and their request for RDMA devices.
  fabric:
    containers:
      - image: YOUR-REGISTRY/nccl-tests:YOUR-TAG
        command:
          - sh
          - -ec
          - |
            if [ "$WATTCHDOG_ROLE" = worker ]; then
              mkdir -p /run/sshd && ssh-keygen -A
              exec /usr/sbin/sshd -D -p 2222 -o AuthorizedKeysFile=/ssh/id.pub -o StrictModes=no
            fi
            gpus=$(nvidia-smi -L | wc -l)
            mpirun --allow-run-as-root -H "localhost:$gpus,$WATTCHDOG_PEER:$gpus" \
              --mca plm_rsh_args '-p 2222 -i /ssh/id -o StrictHostKeyChecking=no -o ConnectionAttempts=30' \
              -x PATH -x LD_LIBRARY_PATH all_reduce_perf -b 1G -e 8G -f 2
        volumeMounts: [{name: shm, mountPath: /dev/shm}, {name: ssh, mountPath: /ssh}]
    volumes: [{name: shm, emptyDir: {medium: Memory}}, {name: ssh, secret: {secretName: fabric-ssh, defaultMode: 256}}]
