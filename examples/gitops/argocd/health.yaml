# Merge this into Argo CD's own settings:
#   kubectl -n argocd patch configmap argocd-cm --patch-file health.yaml
data:
  resource.customizations.health.loadline.dev_GrantProfile: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for the operator"}
    end
    local health = {status = "Progressing"}
    for _, condition in ipairs(status.conditions or {}) do
      health.message = condition.message
      if condition.type == "Ready" and condition.status == "True" then health.status = "Healthy" end
      if condition.type == "Stalled" and condition.status == "True" then health.status = "Degraded" end
    end
    return health
  resource.customizations.health.loadline.dev_SandboxRun: |
    local status = obj.status or {}
    local by_phase = {Succeeded = "Healthy", Failed = "Degraded", Refused = "Degraded", Lost = "Degraded"}
    return {status = by_phase[status.phase or ""] or "Progressing", message = status.message or "waiting for the operator"}
