# The peers, model loaders and assembler that tests, benchmarks and examples add to ../environment.yml.
name: downhaul
channels:
  - conda-forge
dependencies:
  - pytorch 2.13.0.* cpu_mkl*
  - cuda-nvcc-tools=13 # for ptxas
  - pip:
      - jax==0.10.2
      - numba==0.68.1
      - transformers>=5,<6
      - ml_dtypes
      - mpmath
      - scipy
      - safetensors
      - tokenizers
      - huggingface_hub
      - onnxruntime
      - onnxscript
      - dask==2026.11.0
      - distributed==2026.11.0
      - cloudpickle>=3.1,<4
      - threadpoolctl>=3.8,<4
      - playwright==1.65.2 # drives the system's Chromium, and fetches no browser
      - expecttest # PyTorch's OpInfo database imports it
      - hypothesis==6.168.3
