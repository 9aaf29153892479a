# A sound minute, and then a minute in which everything goes wrong.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1s
tests:
  - interval: 1s
    input_series:
      - {series: 'up{job="portal"}', values: 1x60 0x60}
      - {series: 'streamd_frames_total{outcome="tracking"}', values: 0+15x60 900+5x60}
      - {series: 'streamd_frames_total{outcome="lost"}', values: 0+1x60 60+10x60}
      - {series: 'streamd_frames_total{outcome="rejected"}', values: 0x50 1x9 1+1x60}
      - {series: 'streamd_frames_total{outcome="skipped"}', values: 0x50 2x9 2+2x60}
      - {series: 'streamd_latency_seconds_bucket{le="0.016"}', values: 0+15x60 900+10x60}
      - {series: 'streamd_latency_seconds_bucket{le="0.064"}', values: 0+15x121}
      - {series: 'streamd_latency_seconds_bucket{le="+Inf"}', values: 0+15x121}
      - {series: 'streamd_recording_faulty{job="tracker"}', values: 0x60 1x60}
      - {series: 'streamd_portal_frames_total{outcome="fail"}', values: 0x100 1x20}
      - {series: 'streamd_portal_frames_total{outcome="overflow"}', values: 0x100 1x20}
    alert_rule_test:
      - {alertname: DaemonDown, eval_time: 59s, exp_alerts: []}
      - alertname: DaemonDown
        eval_time: 115s
        exp_alerts: [{exp_labels: {job: portal}, exp_annotations: {summary: "The portal daemon does not answer."}}]
      - {alertname: TargetLost, eval_time: 59s, exp_alerts: []}
      - alertname: TargetLost
        eval_time: 115s
        exp_alerts: [{exp_labels: {}, exp_annotations: {summary: "Over a quarter of kV frames give no position."}}]
      - {alertname: FramesRejected, eval_time: 59s, exp_alerts: []}
      - alertname: FramesRejected
        eval_time: 115s
        exp_alerts: [{exp_labels: {outcome: rejected}, exp_annotations: {summary: "The tracker is refusing frames; its results say why."}}]
      - {alertname: FramesSkipped, eval_time: 59s, exp_alerts: []}
      - alertname: FramesSkipped
        eval_time: 115s
        exp_alerts: [{exp_labels: {outcome: skipped}, exp_annotations: {summary: "Frames come faster than the tracker takes them."}}]
      - {alertname: TrackerSlow, eval_time: 59s, exp_alerts: []}
      - alertname: TrackerSlow
        eval_time: 115s
        exp_alerts: [{exp_labels: {}, exp_annotations: {summary: "Over one frame in a hundred takes more than 16 ms."}}]
      - {alertname: RecordingFaulty, eval_time: 59s, exp_alerts: []}
      - alertname: RecordingFaulty
        eval_time: 115s
        exp_alerts: [{exp_labels: {job: tracker}, exp_annotations: {summary: "The tracker daemon's disk is full or slow."}}]
      - {alertname: PortalFailure, eval_time: 59s, exp_alerts: []}
      - alertname: PortalFailure
        eval_time: 115s
        exp_alerts: [{exp_labels: {outcome: fail}, exp_annotations: {summary: "A portal frame failed."}}]
      - {alertname: PortalUnjudged, eval_time: 59s, exp_alerts: []}
      - alertname: PortalUnjudged
        eval_time: 115s
        exp_alerts: [{exp_labels: {}, exp_annotations: {summary: "Portal frames were refused or stopped in the middle of a delivery."}}]
