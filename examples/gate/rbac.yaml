# All that the gate needs of Kubernetes. Without `enforce`, it needs only list and watch on nodes.
apiVersion: v1
kind: ServiceAccount
metadata: {name: wattchdog, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: wattchdog-gate}
rules:
  # Leave out delete unless terminate_with is "delete-node".
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Only for [gate.repair] drain.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Only for [gate.repair] device_taints.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: wattchdog-gate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wattchdog-gate}
subjects: [{kind: ServiceAccount, name: wattchdog, namespace: kube-system}]
