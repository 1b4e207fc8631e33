# For 05_nvlink_rack. NVIDIA's DRA driver answers it with the ResourceClaimTemplate rack-channel.
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: rack
spec:
  # With 0, a member starts without waiting for the others' IMEX daemons to be counted.
  numNodes: 0
  channel:
    resourceClaimTemplate:
      name: rack-channel
