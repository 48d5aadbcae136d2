# yaml-language-server: $schema=../../docs/workflow.schema.json
# flowtea run examples/workflows/critique.yaml -i '{"product": "a smoky black tea"}'
name: critique
description: Redraft a slogan until a critic likes it, three times at most.
initial_state: {drafts: 0}
settings:
  llm: {provider: ollama, model: llama3.2}
nodes:
  - name: draft
    uses: llm.stream
    with:
      prompt: |
        Write one slogan for {{ state.product }}.
        {% if state.drafts %}
        Your last was: {{ state.slogan }}
        A critic said: {{ state.review.advice }}
        {% endif %}
    outputs:
      slogan: content
      drafts: "{{ state.drafts + 1 }}"
  - name: review
    uses: llm.object
    with:
      prompt: "Score this slogan from 1 to 10, and say how to improve it: {{ state.slogan }}"
      schema:
        type: object
        required: [score, advice]
        properties:
          score: {type: integer, minimum: 1, maximum: 10}
          advice: {type: string}
    output_key: review
    goto:
      - {if: state.review.score < 8 and state.drafts < 3, to: draft}
