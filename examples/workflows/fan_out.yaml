# yaml-language-server: $schema=../../docs/workflow.schema.json
# With `python -m http.server` running in the clone:
# flowtea run examples/workflows/fan_out.yaml -i '{"pages": ["README.md", "LICENSE", "gone"]}'
name: fan-out
description: Check many pages at once, at five requests a second.
initial_state:
  site: http://127.0.0.1:8000
settings:
  rate_limiters:
    site: {rps: 5}
nodes:
  - name: fetch
    for_each: "{{ state.pages }}"
    concurrency: 20
    uses: ratelimit.wrap
    with:
      action: http.get
      limiter: site
      args:
        url: "{{ state.site }}/{{ item }}"
        raise_for_status: false
    retry: {max_retries: 2}
    outputs:
      checks: {page: "{{ item }}", status: "{{ result.response.status }}"}
  - name: pick
    uses: json.transform
    with:
      input: "{{ state.checks }}"
      query: "[?status != `200`].page"
    output_key: broken
