# These tell people. They are far too slow to hold a beam.
groups:
  - name: streamd
    rules:
      - alert: DaemonDown
        expr: up{job=~"tracker|portal"} == 0
        for: 10s
        annotations: {summary: "The {{ $labels.job }} daemon does not answer."}
      - alert: TargetLost
        expr: >
          sum(rate(streamd_frames_total{outcome="lost"}[20s]))
          > 0.25 * sum(rate(streamd_frames_total{outcome!="skipped"}[20s]))
        for: 5s
        annotations: {summary: Over a quarter of kV frames give no position.}
      - alert: FramesRejected
        expr: increase(streamd_frames_total{outcome="rejected"}[30s]) > 3
        annotations: {summary: The tracker is refusing frames; its results say why.}
      - alert: FramesSkipped
        expr: increase(streamd_frames_total{outcome="skipped"}[30s]) > 15
        annotations: {summary: Frames come faster than the tracker takes them.}
      - alert: TrackerSlow
        expr: histogram_quantile(0.99, rate(streamd_latency_seconds_bucket[30s])) > 0.016
        for: 10s
        annotations: {summary: Over one frame in a hundred takes more than 16 ms.}
      - alert: RecordingFaulty
        expr: streamd_recording_faulty == 1 or streamd_portal_recording_faulty == 1
        annotations: {summary: "The {{ $labels.job }} daemon's disk is full or slow."}
      - alert: PortalFailure
        expr: increase(streamd_portal_frames_total{outcome="fail"}[30s]) > 0
        annotations: {summary: A portal frame failed.}
      - alert: PortalUnjudged
        expr: sum(increase(streamd_portal_frames_total{outcome=~"rejected|overflow"}[30s])) > 0 or sum(streamd_portal_feed_lost) > 0
        annotations: {summary: Portal frames were refused or stopped in the middle of a delivery.}
