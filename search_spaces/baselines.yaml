# The paper's five zero-shot baselines. See docs/reference/audits.md.
#   raysearch evaluate baselines --run RUN
# The last two are served by vLLM: put your own addresses in.
version: 1

subjects:
  Qwen2-Audio-7B-Instruct:
    speech: {backbone: qwen2-audio, name: Qwen/Qwen2-Audio-7B-Instruct, dtype: bfloat16}
  Voxtral-Mini-3B:
    speech: {backbone: voxtral, name: mistralai/Voxtral-Mini-3B-2507, dtype: bfloat16}
  gpt-audio-mini:  # in place of the paper's gpt-4o-mini-audio, which is retired
    served:
      url: https://api.openai.com/v1
      model: gpt-audio-mini
      key_variable: OPENAI_API_KEY
      extra: {modalities: [text]}
  Kimi-Audio-7B-Instruct:
    served: {url: "http://127.0.0.1:8001/v1", model: moonshotai/Kimi-Audio-7B-Instruct}
  Ultravox-0.4:
    served: {url: "http://127.0.0.1:8002/v1", model: fixie-ai/ultravox-v0_4}
