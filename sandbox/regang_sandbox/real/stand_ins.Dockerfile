# Stand-ins for the public images that real nodes need.

FROM scratch AS debian
COPY root /
COPY ca-certificates.crt /etc/ssl/certs/
# Like the real image, it has no bytecode for the standard library.
RUN rm -rf /var/cache/apt /var/lib/apt/lists/* /usr/share/doc /usr/share/info /usr/share/locale \
        /usr/share/man /usr/local/conda-meta /usr/local/include /usr/local/share /usr/local/man \
        /usr/local/lib/*.a \
    && find /usr/local -name __pycache__ -prune -exec rm -r {} + \
    && printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n' >/etc/pip.conf

FROM scratch AS python
COPY --from=debian / /
ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin
CMD ["python3"]

FROM scratch AS busybox
COPY busybox /bin/
RUN ["/bin/busybox", "sh", "-c", "/bin/busybox --install -s /bin && mkdir -m 1777 /tmp"]
ENV PATH=/bin
CMD ["sh"]

FROM busybox AS pause
USER 65535:65535
ENTRYPOINT ["sleep", "inf"]

FROM busybox AS executor
COPY argoexec /bin/
USER 8737
ENTRYPOINT ["argoexec"]

FROM busybox AS argo
COPY workflow-controller /bin/
USER 8737
ENTRYPOINT ["workflow-controller"]
