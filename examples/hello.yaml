apiVersion: loadline.dev/v1alpha1
kind: SandboxRun
metadata:
  name: hello
spec:
  code: console.log(`six times seven is ${6 * 7}`)
