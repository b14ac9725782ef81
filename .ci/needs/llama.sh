# llama.cpp, and SmolLM2 converted for it. A failed download is the one thing that is forgiven.
conda_package llama 'llama.cpp=9222=cpu*'
export LLAMA_SERVER="$tools/llama/bin/llama-server"
if [ ! -f "$tools/smollm2-360m.gguf" ]; then
    new_venv python3 "$scratch/convert" huggingface_hub 'gguf==0.19.*' numpy
    if "$scratch/convert/bin/hf" download --quiet --local-dir "$scratch/smol" \
        HuggingFaceTB/SmolLM2-360M-Instruct config.json tokenizer.json model.safetensors; then
        "$scratch/convert/bin/python" tests/e2e/local_model/to_gguf.py "$scratch/smol" "$scratch/smol.gguf"
        mv "$scratch/smol.gguf" "$tools/smollm2-360m.gguf"
    fi
fi
if [ -f "$tools/smollm2-360m.gguf" ]; then
    export SMOLLM2_GGUF="$tools/smollm2-360m.gguf"
fi
