replicas: 1
greeting: hello
# Set to the API group of Widget to make the chart use that kind.
widgetGroup: ""
