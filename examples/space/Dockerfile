FROM python:3.15-slim

# A Space runs as user 1000, who needs a home for the models' cache.
RUN useradd --create-home --uid 1000 labeller
COPY pfrpn-*.whl /wheels/
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[app]"
USER labeller

CMD ["pfrpn", "app", "--host", "0.0.0.0", "--port", "7860"]
