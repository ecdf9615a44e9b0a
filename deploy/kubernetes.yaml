# An ibex job of four pods, one rank in each. Set the image, the RDMA resource and
# the second network to your cluster's, then apply it with a fresh secret:
#
#   sed "s/key: \"\"/key: \"$(openssl rand -hex 16)\"/" kubernetes.yaml | kubectl create -f -
apiVersion: v1
kind: Secret
metadata:
  name: ibex
stringData:
  key: "" # the ranks refuse to start while this is empty
---
# Gives pod 0 the name ibex-0.ibex.
apiVersion: v1
kind: Service
metadata:
  name: ibex
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: ibex
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ibex
spec:
  completionMode: Indexed # a pod's index is its rank
  completions: 4 # completions, parallelism and IBEX_SIZE must be equal
  parallelism: 4
  backoffLimit: 0 # a new pod cannot join a job that has formed
  template:
    metadata:
      annotations:
        k8s.v1.cni.cncf.io/networks: roce # a NetworkAttachmentDefinition; the pod sees it as net1
    spec:
      subdomain: ibex
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: rank
          image: example.com/your/program:1.0 # with libibverbs1 and ibverbs-providers
          env:
            - name: IBEX_SIZE
              value: "4"
            - name: IBEX_ROOT
              value: ibex-0.ibex:7400
            - name: IBEX_JOB_KEY
              valueFrom:
                secretKeyRef:
                  name: ibex
                  key: key
            - name: IBEX_LINK # without tcp, a pod that lacks RDMA fails the job and does not slow it
              value: shm,rc
            - name: IBEX_INTERFACE # leave this out on InfiniBand
              value: net1
          resources:
            limits:
              rdma/hca_shared_devices_a: 1 # as your RDMA device plugin names it
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
