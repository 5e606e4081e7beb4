# edge-daemon's settings. None is required; docs/configuration.md has them all.
# After a change: edge-daemon check-config && sudo systemctl reload edge-daemon

engine: edge
false_alarm_rate: 2%   # share of real images that may be called fake
miss_rate: 5%          # share of fakes that may be called real
max_megapixels: 100
cache_hours: 72        # how long a record of a query is kept
cache_on_disk: true
log_level: info
