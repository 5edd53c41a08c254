# calwatch's deployments. `calwatch serve` fills in the plan, the workspace and the plan's time and zone;
# `calwatch serve PLAN --print-deployments` prints the result, for `prefect deploy --all` on a team's server.
# Deployed as it stands, this file expects plan.yaml and workspace/ in /srv/calwatch.
name: calwatch

# The worker imports the flow from the installed package, so there is nothing to fetch.
pull: []

deployments:
  - name: nightly
    description: Judge every site, and take whatever still waits in the inbox.
    entrypoint: flows.serving.deployed.calibration_run
    parameters:
      plan: /srv/calwatch/plan.yaml
      workspace: /srv/calwatch/workspace
      trigger: schedule
    schedules:
      - slug: nightly
        cron: "0 2 * * *"
        timezone: UTC
    work_pool: &pool
      name: calwatch
      job_variables:
        env:
          DO_NOT_TRACK: "1"
          GX_ANALYTICS_ENABLED: "false"
          PREFECT_SERVER_ANALYTICS_ENABLED: "false"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
          PREFECT_SERVER_EPHEMERAL_ENABLED: "false"
          # Results, prints and other libraries' logs can all hold patient values.
          PREFECT_RESULTS_PERSIST_BY_DEFAULT: "false"
          PREFECT_TASKS_DEFAULT_PERSIST_RESULT: "false"
          PREFECT_LOGGING_LOG_PRINTS: "false"
          PREFECT_LOGGING_EXTRA_LOGGERS: ""
          # A failed flow pickles its exception, even with persistence off.
          PREFECT_RESULTS_LOCAL_STORAGE_PATH: /srv/calwatch/workspace/private/prefect-results

  - name: on-arrival
    description: Take all that waits in the inbox.
    entrypoint: flows.serving.deployed.calibration_run
    parameters:
      plan: /srv/calwatch/plan.yaml
      workspace: /srv/calwatch/workspace
      trigger: inbox
    triggers:
      - name: calwatch-on-arrival
        type: event
        expect: [calwatch.extract.arrived]
        match:
          prefect.resource.id: calwatch.inbox
    work_pool: *pool
