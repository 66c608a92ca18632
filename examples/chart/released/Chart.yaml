apiVersion: v2
name: shop
version: 1.0.0
appVersion: 1.0.0
