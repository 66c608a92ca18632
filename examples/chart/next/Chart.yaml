apiVersion: v2
name: shop
version: 1.1.0
appVersion: 1.1.0
