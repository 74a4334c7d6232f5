# A patch for Argo CD's ConfigMap. It takes the place of Argo CD's own rule for MachineDeployments.
#
# It never answers Suspended. A sync with waves would go on running for that, and Argo CD starts no sync of a later commit meanwhile.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.cluster.x-k8s.io_MachineDeployment: |
    local none = {}
    local status = obj.status or none
    -- Argo CD reads the API version that is in Git, and v1beta1 keeps these apart.
    local current = status
    if obj.apiVersion == "cluster.x-k8s.io/v1beta1" then
      current = status.v1beta2 or none
    end
    local conditions = {}
    for _, c in ipairs(current.conditions or none) do
      conditions[c.type] = c
    end
    local hooks = conditions.LifecycleHooksSucceeded or none
    local created = conditions.MachinesCreated or none
    local admitted = conditions.RolloutAdmitted or none
    local paused = obj.spec.paused or conditions.PoolPaused

    if status.observedGeneration ~= obj.metadata.generation or not paused and (admitted.observedGeneration or obj.metadata.generation) ~= obj.metadata.generation then
      return {status = "Progressing", message = "The latest edit has yet to be seen"}
    elseif hooks.status == "False" and hooks.reason ~= "Waiting" then
      return {status = "Degraded", message = hooks.message}
    elseif admitted.reason == "Halted" or admitted.reason == "Stalled" then
      return {status = "Degraded", message = admitted.message}
    elseif paused then
      return {status = "Healthy", message = (conditions.PoolPaused or none).message or "The pool is paused"}
    elseif admitted.status == "False" or admitted.reason == "Soaking" then
      return {status = "Healthy", message = admitted.message}
    elseif created.status == "False" then
      return {status = "Progressing", message = created.message}
    elseif hooks.status == "False" then
      return {status = "Progressing", message = hooks.message}
    end
    for _, count in ipairs({status.replicas or 0, current.upToDateReplicas or 0, current.availableReplicas or 0}) do
      if count ~= obj.spec.replicas then
        return {status = "Progressing", message = "Machines are being created, replaced or removed"}
      end
    end
    return {status = "Healthy", message = "Every Machine is up to date and available"}
