# wakeful apply -f examples/agent.yaml
# wakeful deployments run "Weekly digest"
kind: environment
name: Research
config:
  type: cloud
  networking:
    type: limited
    allowed_hosts: [peps.python.org, "*.python.org"]
---
kind: agent
name: Researcher
model: claude-opus-5-6
system: |
  You read primary sources, and write short summaries that link to them.
  Save what you write in /mnt/session/outputs.
tools:
  - type: agent_toolset_20260401
    configs:
      - name: web_search
        enabled: false
---
kind: deployment
name: Weekly digest
agent: Researcher
environment: Research
message: Summarise the Python proposals whose status changed in the last week.
budget: 2.50  # US dollars for each run
# With a schedule, it runs and spends by itself:
# schedule: {type: cron, expression: "0 9 * * MON", timezone: Europe/Paris}
